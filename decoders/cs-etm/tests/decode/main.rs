//! Hand-written and random traces against what their code must have done.

mod backends;
mod bench;
mod damage;
mod faults;
mod flow;
mod seams;
