"""Improving the words and the place of a finding. Nothing here adds or removes one."""
