//! The configuration file and its drop-ins.
