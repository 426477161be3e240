//! Holds a temperature in a band, by feeding back how much cooling to apply.

#[eddy_sdk::plugin]
mod thermostat {
    /// The temperature as it would be with no cooling.
    #[data]
    struct Reading {
        timestamp: Timestamp,
        value: f64,
    }

    #[data]
    struct Cooled {
        timestamp: Timestamp,
        uncooled: f64,
        cooling: f64,
        temperature: f64,
    }

    #[data]
    struct Cool {
        degrees: f64,
    }

    /// Takes the current cooling off a reading. A control sets the cooling, in degrees.
    #[process]
    impl Cool {
        fn record(&mut self, reading: Reading) -> Cooled {
            Cooled {
                timestamp: reading.timestamp,
                uncooled: tenths(reading.value),
                cooling: self.degrees,
                temperature: tenths(reading.value - self.degrees),
            }
        }

        fn control(&mut self, degrees: f64) {
            self.degrees = degrees;
        }
    }

    /// Fires when it is too hot, or too cold while the cooling is on.
    #[trigger]
    fn uncomfortable(cooled: &Cooled, #[config] low: f64, #[config] high: f64) -> bool {
        cooled.temperature > high || (cooled.temperature < low && cooled.cooling > 0.0)
    }

    /// Gives the cooling that would have brought this reading to the target.
    #[convert]
    fn to_cooling(cooled: &Cooled, #[config] target: f64) -> f64 {
        tenths((cooled.uncooled - target).max(0.0))
    }

    fn tenths(degrees: f64) -> f64 {
        (degrees * 10.0).round() / 10.0
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn cooling_starts_above_the_band_and_ends_below_it() {
            let mut state = Cool::default();
            let temperatures = [74.0, 80.0, 81.0, 70.0, 70.0].map(|value| {
                let cooled = state.record(Reading { value, ..Reading::default() });
                if uncomfortable(&cooled, 69.0, 75.0) {
                    state.control(to_cooling(&cooled, 72.0));
                }
                cooled.temperature
            });
            assert_eq!(temperatures, [74.0, 80.0, 73.0, 62.0, 70.0]);
        }
    }
}
