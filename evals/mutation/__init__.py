"""The mutation study: how many small mistakes in right kernels the verifier catches, beside the usual check."""
