"""The live page and the read-only API. They read the ledger, and never evaluate a model."""
