"""What a decision means, in words for people. `status` and the results page both use them."""
