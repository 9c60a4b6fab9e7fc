//! Admission, queues, deadlines and one worker per model.
