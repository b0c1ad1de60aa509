//! The optional admission webhook.

pub mod certificate;
mod material;
mod review;
mod rotation;
mod secret;
pub mod server;
#[cfg(test)]
mod tests;
