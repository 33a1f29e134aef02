"""The trusted code. Nothing outside it and `model` can make a certificate false."""
