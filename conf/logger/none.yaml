# No logger, as in `- override /logger: none`.
{}
