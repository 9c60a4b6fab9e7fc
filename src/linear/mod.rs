//! The linear op: an architecture hands over an input and weights, and never learns where they ran.
