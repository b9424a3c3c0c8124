"""Compare methods on a user's data: the protocol, verdict, report and saved model."""
