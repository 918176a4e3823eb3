"""Every source lists its files; one catalog then gives each file a recording and a split."""
