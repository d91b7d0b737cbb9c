//! Simulated defenses. Each keeps a trace's id, and marks the cells that it adds as dummies.
//!
//! A defense is a function from a trace's cells to the defended cells. Its stage hands that
//! function to [`copies::Copies::simulate`], which runs it over all traces and checks what it
//! returns.

pub mod buflo;
pub mod copies;
pub mod dynaflow;
pub mod front;
pub mod maybenot;
pub mod none;
pub mod palette;
mod per_direction;
mod rayleigh;
pub mod regulator;
pub mod slots;
pub mod tamaraw;
#[cfg(test)]
mod tests;
pub mod traffic_sliver;
pub mod wtf_pad;
