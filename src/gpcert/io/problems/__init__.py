"""Reading and drafting problem files."""
