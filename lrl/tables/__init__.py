"""From files, frames and arrays to task ids, targets and encoded features."""
