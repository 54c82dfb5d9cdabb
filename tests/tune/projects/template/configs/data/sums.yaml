_target_: regression.Sums
features: 5
