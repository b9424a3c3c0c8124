"""Resumable jobs, worker processes, and atomic writing of results."""
