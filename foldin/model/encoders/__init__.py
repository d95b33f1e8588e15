"""How items and users become vectors. Training, validation and serving all call these."""
