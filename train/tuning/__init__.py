"""The search for better settings. Start at `tuning.py`. `request.py` and `record.py` import no torch."""
