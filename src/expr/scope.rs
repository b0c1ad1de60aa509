use std::sync::Arc;

use serde_json::Value;

use super::{Budget, Error};

/// Everything that an evaluation takes from outside.
pub trait Scope {
    /// A root name such as `request`, asked for only when evaluation reaches it. `None` is an unknown key.
    fn variable(&self, name: &str) -> Result<Option<Arc<Value>>, Error>;

    /// Called once per `random()` call, whose result depends only on this seed and its pattern.
    fn random_seed(&self) -> [u8; 32];

    fn now(&self) -> jiff::Timestamp;

    /// The registry that `image_normalize()` gives to an image that names none.
    fn default_registry(&self) -> &str;

    fn budget(&self) -> &Budget;
}
