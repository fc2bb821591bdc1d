"""The paper's network, the authors' released one, and the parts that they share."""
