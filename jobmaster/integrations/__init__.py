"""Other libraries, served by jobmaster. Each part is imported only when its library is in use."""
