"""Trains, exports and benches variants of one recipe. It calls the stages, as a user would."""
