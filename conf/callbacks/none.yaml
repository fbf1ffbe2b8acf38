# Your own callbacks/NAME.yaml holds the `_target_` of a Lightning callback, and its options.
{}
