//! Tests that run the binary, one file per topic. They are one crate so that they link once.

#![allow(clippy::unwrap_used, reason = "all of this crate is test code")]

mod appliance;
mod axera;
mod board;
mod chat;
mod check_models;
mod compatibility;
mod configuration;
mod control;
mod dbus;
mod doctor;
mod embeddings;
mod heat;
mod http;
mod limits;
mod loading;
mod mqtt;
mod prompts;
mod questions;
mod real_model;
mod reload;
mod remote;
mod rknpu;
mod run;
mod serve;
mod served;
mod sessions;
mod soak;
mod speech;
mod store;
mod tokenize;
mod updates;
mod verify;
mod vision;
mod watching;
