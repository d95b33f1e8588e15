"""The rules that apply to every item ranking, whatever its scores come from."""
