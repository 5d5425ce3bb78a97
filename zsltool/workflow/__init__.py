"""What several stages share: finding their inputs, planning and storing a run, and embedding new photographs."""
