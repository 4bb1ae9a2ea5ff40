"""The sentences that every form of report shares."""
