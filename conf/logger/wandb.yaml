project: grokking
entity: null
group: null  # The experiment's name, or one made from the sweep's jobs.
mode: auto  # Online if there is an API key, otherwise offline.
