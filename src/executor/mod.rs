//! Sends the controller's commands to the API server, and decodes the responses.

mod queue;
mod request;

pub use self::{
    queue::{CommandResult, Executor},
    request::{build_request, decode_response},
};
