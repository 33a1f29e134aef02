"""What a problem is made of: formulas, GPs, controllers, sets and questions."""
