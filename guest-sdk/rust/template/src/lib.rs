#[eddy_sdk::plugin]
mod plugin {
    #[data]
    struct Reading {
        id: String,
        value: f64,
    }

    #[data]
    struct Adjusted {
        id: String,
        value: f64,
        factor: f64,
    }

    // The host keeps one for each key.
    #[data]
    struct Adjust {
        #[default(1.0)]
        factor: f64,
    }

    /// Scales a reading by its sensor's factor. A control sets the factor.
    #[process]
    impl Adjust {
        fn record(&mut self, reading: Reading) -> Adjusted {
            Adjusted { id: reading.id, value: reading.value * self.factor, factor: self.factor }
        }

        fn control(&mut self, factor: f64) {
            self.factor = factor;
        }
    }

    #[trigger]
    fn too_high(adjusted: &Adjusted, #[config] limit: f64) -> bool {
        adjusted.value > limit
    }

    #[convert]
    fn to_control(adjusted: &Adjusted) -> f64 {
        adjusted.factor / 2.0
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn a_control_scales_the_next_reading() {
            let mut state = Adjust::default();
            state.control(0.5);
            assert_eq!(state.record(Reading { id: "a".into(), value: 80.0 }).value, 40.0);
        }
    }
}
