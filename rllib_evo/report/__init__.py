"""From the logs of any runs to one page, and to figures for a paper."""
