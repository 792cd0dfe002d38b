"""What is inside Examples and SequenceExamples."""
