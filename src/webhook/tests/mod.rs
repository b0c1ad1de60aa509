mod rotation;
mod secret;
mod server;

use super::{material::Material, rotation::decide};

/// One replica's turn at the Secret.
fn turn(stored: &Material, held: &Material, host: &str, now: i64) -> Material {
    decide(stored, held, host, now).carry_out(stored, now).unwrap()
}

fn fresh(host: &str, now: i64) -> Material {
    turn(&Material::default(), &Material::default(), host, now)
}
