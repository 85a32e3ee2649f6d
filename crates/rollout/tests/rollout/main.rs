//! Tests of the rollout crate through its public interface.

mod noise;
