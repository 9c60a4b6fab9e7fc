"""Write the logits that other implementations compute, for the tests to compare with."""
