"""What operators see and do. Long work goes in slices, so that routing never waits for it."""
