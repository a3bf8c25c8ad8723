"""Files as blocks of rows. This layer knows no order."""
