"""What is made of predictions: tables, shares, comparisons, checks, scores and reports."""
