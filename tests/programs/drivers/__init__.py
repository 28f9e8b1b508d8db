"""Scripts that use a program as its users do, and print JSON. None knows which runtime it has."""
