//! Tests of the texts that a git host gets.
