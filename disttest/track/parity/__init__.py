"""What passes on one platform and not on another, and what a baseline already had."""
