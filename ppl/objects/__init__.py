"""The paper's engine, which runs any model on its objects."""
