"""What a cluster knows apart from any one job. Nothing here changes a job or a schedule."""
