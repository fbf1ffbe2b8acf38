_target_: old_parts.Net
kind: sound
