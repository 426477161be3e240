//! Payment screening: declines a customer's payments once their spending has passed a limit.

#[eddy_sdk::plugin]
mod screening {
    #[data]
    struct Payment {
        id: String,
        customer: String,
        amount: f64,
    }

    #[data]
    struct Rate {
        usd: f64,
    }

    /// A join gives a field for each side, and stores only the fields that these types have.
    #[data]
    struct PaymentWithRate {
        matched: Payment,
        rates: Rate,
    }

    #[data]
    struct PricedPayment {
        id: String,
        customer: String,
        usd: f64,
    }

    #[convert]
    fn convert_to_usd(pair: PaymentWithRate) -> PricedPayment {
        let Payment { id, customer, amount } = pair.matched;
        PricedPayment { id, customer, usd: (amount * pair.rates.usd * 100.0).round() / 100.0 }
    }

    #[data]
    struct Decision {
        id: String,
        customer: String,
        usd: f64,
        approved: bool,
        spent_usd: f64,
    }

    #[data]
    struct Screen {
        spent_usd: f64,
        is_blocked: bool,
    }

    /// Approves a customer's payments until a control blocks that customer.
    #[process]
    impl Screen {
        fn record(&mut self, payment: PricedPayment) -> Decision {
            let PricedPayment { id, customer, usd } = payment;
            self.spent_usd += if self.is_blocked { 0.0 } else { usd };
            Decision { id, customer, usd, approved: !self.is_blocked, spent_usd: self.spent_usd }
        }

        fn control(&mut self, is_blocked: bool) {
            self.is_blocked = is_blocked;
        }
    }

    /// Blocks the customer whose approved payment has passed `limit_usd`.
    #[convert]
    fn decide_block(decision: &Decision, #[config] limit_usd: f64) -> Option<bool> {
        (decision.approved && decision.spent_usd > limit_usd).then_some(true)
    }
}
