"""Small programs that use Farzi."""
