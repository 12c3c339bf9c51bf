"""`disttest bisect`: the first commit, or the first of several Pythons, under which tests fail."""
