"""An immutable mixture, its additive statistics, and the passes that join them to rows."""
