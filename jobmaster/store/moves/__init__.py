"""Taking rows to another cluster. At every moment exactly one row of each job or schedule can run or be changed."""
