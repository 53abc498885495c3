"""Running a detector on the board: the predictor, its back ends and the bundle."""
