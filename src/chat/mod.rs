//! Messages to tokens to text, on any decoder.
