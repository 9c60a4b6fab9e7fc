//! Protocols, translated to and from the api types. No policy lives here.
